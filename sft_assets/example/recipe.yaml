# A small build of every format. The sample data is model-written.
root: out

tokenizer:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  chat_template: chatml       # SmolLM2's own template has no place for tools
  reference: tokenizer.json   # AutoTokenizer would split digits differently

sources:
  plain: {path: data/chat/plain.jsonl}
  reasoning: {path: data/chat/reasoning.jsonl}
  tools: {path: data/chat/tools.jsonl}
  redpajama_v1: {path: data/redpajama_v1, subsets: "*"}
  refinedweb: {path: data/falcon-refinedweb/data, column: content}
  starcoderdata: {path: data/starcoderdata, subsets: [python, rust]}

datasets:
  sft:
    sources: [plain, reasoning, tools]
    max_length: 512
    repeat: {tools: 2}
    validation: 0.1
    outputs:
      freqsft: {}
      megatron: {}
      parquet: {shards: 2}
      megatron_bridge: {}
  pretrain:
    sources: ["redpajama_v1/*", refinedweb, "starcoderdata/*"]
    chunk: 65
    outputs: [megatron, jsonl, olmo]
