"""The partial-graph model: a table, an intervention and knowledge of ancestry in; a law out."""
