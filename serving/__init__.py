"""vLLM and SGLang on a CPU, and the checks of the plug-ins against them."""
