# LLM360's Amber mix: five RedPajama folders, RefinedWeb and StarCoder's 92 folders, as 98 partitions.
# It is over a trillion tokens: see docs/reference/operating.md before you start it, or give each source a `limit`.
root: out-amber

tokenizer:
  name: LLM360/Amber

sources:
  redpajama_v1:
    path: corpus/redpajama_v1   # downloaded beforehand: its Hub repository holds only a script
    subsets: [arxiv, c4, github, stackexchange, wikipedia]   # Amber also had `book`, which has been withdrawn
  refinedweb: {hub: tiiuae/falcon-refinedweb, column: content}
  starcoderdata:
    hub: bigcode/starcoderdata   # gated: accept its terms, and set HF_TOKEN
    column: content
    subsets: [
      ada, agda, alloy, antlr, applescript, assembly, augeas, awk, batchfile, bluespec, c, clojure,
      cmake, coffeescript, common-lisp, cpp, c-sharp, css, cuda, dart, dockerfile, elixir, elm,
      emacs-lisp, erlang, fortran, f-sharp, glsl, go, groovy, haskell, html, idris, isabelle, java,
      javascript, java-server-pages, json, julia, kotlin, lean, literate-agda, literate-coffeescript,
      literate-haskell, lua, makefile, maple, markdown, mathematica, matlab, ocaml, pascal, perl, php,
      powershell, prolog, protocol-buffer, python, r, racket, restructuredtext, rmarkdown, ruby, rust,
      sas, scala, scheme, shell, smalltalk, solidity, sparql, sql, stan, standard-ml, stata,
      systemverilog, tcl, tcsh, tex, thrift, typescript, verilog, vhdl, visual-basic, xslt, yacc, yaml,
      zig, git-commits-cleaned, github-issues-filtered-structured, jupyter-scripts-dedup-filtered,
      jupyter-structured-clean-dedup
    ]

datasets:
  amber:
    sources: ["redpajama_v1/*", refinedweb, "starcoderdata/*"]
    # Megatron cuts whole documents for itself. For Amber's own files, set `chunk: 2049` and `outputs: [jsonl]`.
    outputs: [megatron]
