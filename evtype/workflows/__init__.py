"""One function per command. This is the only place that wires the other layers together."""
