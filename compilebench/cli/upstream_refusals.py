"""The flags of PyTorch's benchmarks/dynamo that have no counterpart, each with what to use instead."""

_JUDGED = "results are judged by error_ratio against float64. Use --accuracy"
_TRACE = "use --export-profiler-trace, which names each trace after its case"
_COMPARE = "make two runs, then use compilebench compare OLD NEW"
_XLA = "use --device xla with --backend openxla"
_BACKEND = "use --backend with a registered name, or with file.py:name for a function of yours"
_OPERATORS = "set TORCH_LOGS=aot_graphs, and each case's log lists its operators with their shapes"
_YOURS = "in a function of yours, and use --model file.py:build"

# The spellings of one flag share a string.
REFUSALS = (
    ("--tolerance", _JUDGED),
    ("--cosine", _JUDGED),
    ("--skip-fp64-check", _JUDGED),
    ("--xla-tolerance", _JUDGED),
    ("--skip-accuracy-check", "every case is checked. To allow known failures, use --expected"),
    ("--batch-invariant", "to check other batch sizes, use --dynamic-batch-only"),
    ("--randomize-input", "to draw other inputs, use --seed"),
    ("--use-eval-mode", "--training checks train mode, dropout included. For eval mode, use --inference"),
    ("--iterations-per-run", "to take more samples, use -n"),
    ("--deterministic", "use -c deterministic=true"),
    ("--compare-backed-unbacked", "to compare with static shapes, use --static --dynamic"),
    ("--unbacked-batch-only", "use --dynamic-batch-only, whose sizes are backed"),
    ("--hf-inference-mode", "use --model NAME:prefill or --model NAME:decode"),
    ("--prompt-length", "use --variant seqN for a shorter prompt"),
    ("--decode-length", "use --model NAME:decode, which times one step"),
    ("--find-batch-sizes", "use --batch-size several times. A size that does not fit is reported as OOM"),
    ("--part", f"return that part {_YOURS}"),
    ("--quantization", f"quantize the model {_YOURS}"),
    ("--enable-activation-checkpointing", f"switch it on {_YOURS}"),
    ("--per_process_memory_fraction", f"call torch.cuda.set_per_process_memory_fraction {_YOURS}"),
    ("--multiprocess", "use --ddp N, which starts N ranks"),
    ("--fsdp", "for data-parallel training, use --ddp N"),
    ("--xla", _XLA),
    ("--trace-on-xla", _XLA),
    ("--nnc", _BACKEND),
    ("--prims-nvfuser", _BACKEND),
    ("--speedup-fx2trt", _BACKEND),
    ("--speedup-fx2trt-fp16", _BACKEND),
    ("--torchscript-jit-trace", "use --backend ts, which runs Dynamo's graphs under TorchScript"),
    ("--export-nativert", "use --backend export or --backend aot_inductor"),
    ("--aot-precompile", "to compile ahead of time, use --backend aot_inductor"),
    ("--caching-precompile", "to time a compile on filled caches, use --warm-start"),
    ("--optimus", "use -c pre_grad_fusion_options=... and -c post_grad_fusion_options=..."),
    ("--inductor-settings", "use --backend once for each backend, and all get the same settings"),
    ("--nothing", "to leave out the compiler, use --backend eager"),
    ("--generate-aot-autograd-stats", "use --backend aot_eager --explain, which counts graphs"),
    ("--recompile-profiler --recompile_profiler", "use --explain, which lists the guards that failed"),
    ("--minify", "after the run, use compilebench triage RUN"),
    ("--verbose -v", "set TORCH_LOGS=+dynamo, and read each case's log in RUN/logs"),
    ("--print-fx", "set TORCH_LOGS=graph_code, and read each case's log in RUN/logs"),
    ("--print-aten-ops", _OPERATORS),
    ("--log-operator-inputs", _OPERATORS),
    ("--log-conv-args", _OPERATORS),
    ("--profiler-trace-name --profiler_trace_name", _TRACE),
    ("--profile-details", _TRACE),
    ("--export-perfdoctor", _TRACE),
    ("--profile-dynamo-cache-lookup --profile_dynamo_cache_lookup", "use --suite ops -k overhead"),
    ("--snapshot-memory --snapshot_memory", "for each side's peak memory, use --explain"),
    ("--baseline", _COMPARE),
    ("--diff-branch", _COMPARE),
    ("--save-model-outputs-to", _COMPARE),
    ("--compare-model-outputs-with", _COMPARE),
    ("--tag", "to name a run, use --out"),
    ("--disable-output", "every run has a folder. Leave out --output, and use --out for a scratch folder"),
    ("--retain-output", "use --model or --only, which add their rows to --output"),
)
