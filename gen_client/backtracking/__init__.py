"""Takes tokens back: to rewrite a phrase, or to write what the model meant where the masks overruled it."""
