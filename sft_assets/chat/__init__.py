"""Rows to conversations to labelled tokens.

row ─dialects─▶ Conversation ─payload, template─▶ text ─marks, locate─▶ LabelledText ─align─▶ segments
"""
