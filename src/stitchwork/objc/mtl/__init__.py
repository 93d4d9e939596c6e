"""Metal's devices, queues and buffers."""
