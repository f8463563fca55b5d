"""The program IR: structured control flow and memory around the graph's nodes."""
