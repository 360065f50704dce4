# Ai2's Dolci reasoning and tool-use chats, under OLMo 3's own template. Downloads from the Hub.
root: out-dolci

tokenizer:
  name: allenai/Olmo-3-7B-Think

sources:
  think: {hub: allenai/Dolci-Think-SFT-7B}
  tools: {hub: allenai/Dolci-Instruct-SFT-Tool-Use}

datasets:
  dolci:
    sources: [think, tools]
    max_length: 32768
    pack: true
    validation: {share: 0.002}
    outputs: [freqsft, parquet]
