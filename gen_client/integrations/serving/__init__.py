"""What the plug-ins of vLLM and SGLang share. Nothing here imports either server."""
