CPU = []
CUDA = []
