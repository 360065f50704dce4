"""Turn chat rows into tokens whose turn and kind are known.

    row
     │  rows.dialects
    Conversation
     │  template.variables, template.render      as `apply_chat_template` would
    text
     │  template.sentinels, labels.locate        with the template's learned conventions
    LabelledText
     │  labels.align
    ids and segments

`labels.jinja` runs the two middle steps; `labels.builtin` replaces them for layouts that need no Jinja.
`labels.frames` does them once for all the rows of one shape, where the text can't steer the template.
`labels.proven` lets a template label rows only once it has passed `labels.proof`.
`batch_encoder` runs the whole for a build, after `preparer`, and `encoder` does for one row.
"""
