# A small build of every format. The sample data is model-written.
root: out

tokenizer:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  chat_template: chatml       # SmolLM2's own template has no place for tools
  reference: tokenizer.json   # AutoTokenizer would split digits differently

sources:
  plain: {path: data/chat/plain.jsonl, special_tokens_in_text: text}   # one row asks about <|im_end|>
  reasoning: {path: data/chat/reasoning.jsonl}
  tools: {path: data/chat/tools.jsonl}
  support:
    path: data/chat/support.json
    drop_matching: {assistant: "(?i)^i'm sorry, but"}   # refusals
    replace: {"{{name}}": Acme}
  redpajama_v1: {path: data/redpajama_v1, subsets: "*"}
  refinedweb: {path: data/falcon-refinedweb/data, column: content}
  starcoderdata: {path: data/starcoderdata, subsets: [python, rust]}

benchmarks:                   # never trained on
  quiz: {path: data/benchmarks/quiz.csv, column: question}

datasets:
  sft:
    sources: [plain, reasoning, tools, support]
    decontaminate: [quiz]
    dedup: {near: 0.8}
    max_length: 512
    repeat: {tools: 2}
    validation: {share: 0.1}
    outputs:
      freqsft: {}
      megatron: {}
      parquet: {shards: 2}
      megatron_bridge: {}
  pretrain:
    sources: ["redpajama_v1/*", refinedweb, "starcoderdata/*"]
    outputs: [megatron, jsonl, olmo]   # whole documents; `chunk: 2049` would cut them to one length
