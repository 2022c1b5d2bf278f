"""The tokenizer, the GPT, and the GPT as a reader."""
