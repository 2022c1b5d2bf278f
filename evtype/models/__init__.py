"""The models that read evidence: the GPT, public language models, and the numeric network."""
