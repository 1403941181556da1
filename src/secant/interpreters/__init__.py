"""The interpreters behind the transforms: staging, forward and reverse mode, batching, and control flow."""
