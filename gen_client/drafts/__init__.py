"""Guesses the next tokens with no second model, so that one forward pass can confirm several."""
