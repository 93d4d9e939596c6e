"""Every benchmark and its target. Each family has a row of odd sizes, to keep kernels general."""

from benchmarks.peers import (
    COMPILED,
    CPU_PEERS,
    CUDNN,
    EAGER,
    GPU_PEERS,
    LOOP_PEERS,
    RUNTIMES,
    SCAN,
    TORCH,
)
from benchmarks.workload import Row
from benchmarks.workloads import (
    attention,
    bert,
    cumulative,
    images,
    quantized,
    sorting,
    speech,
    suppression,
)
from benchmarks.workloads.loops import TanhLoop
from benchmarks.workloads.normalization import (
    BatchNormRelu,
    BatchStatistics,
    GeluLayerNorm,
    Softmax,
)
from benchmarks.workloads.pooling import MaxPool
from benchmarks.workloads.recurrent import Gru, Lstm, PeepholeLstm, ResetBeforeGru
from benchmarks.workloads.resnet import ResNet, ResNetGradients, ResNetTraining
from benchmarks.workloads.tiny import TinyClassifier

HALF = "float16"

CUDA = [
    Row("batch-statistics-f16", BatchStatistics((256, 56, 56, 64), HALF), 1.5, GPU_PEERS),
    Row("batch-statistics-f32", BatchStatistics((256, 56, 56, 64)), 1.1, GPU_PEERS),
    Row("batch-statistics-odd", BatchStatistics((251, 55, 57, 67), HALF), 1.5, GPU_PEERS),
    Row("batch-norm-relu", BatchNormRelu((256, 56, 56, 64), HALF), 1.15, GPU_PEERS),
    Row("batch-norm-relu-odd", BatchNormRelu((251, 55, 57, 67), HALF), 1.15, GPU_PEERS),
    Row("layer-norm", GeluLayerNorm((8192, 4096), HALF), 1.7, GPU_PEERS),
    Row("layer-norm-odd", GeluLayerNorm((8191, 4099), HALF), 1.7, GPU_PEERS),
    Row("softmax", Softmax((8192, 4096), HALF), 1.25, GPU_PEERS),
    Row("softmax-odd", Softmax((8191, 4099), HALF), 1.25, GPU_PEERS),
    Row("max-pool", MaxPool((32, 128, 128, 64), HALF), 1, GPU_PEERS),
    Row("max-pool-odd", MaxPool((31, 127, 129, 67), HALF), 1, GPU_PEERS),
    Row("while", TanhLoop((16, 256)), 3, LOOP_PEERS),
    Row("while-odd", TanhLoop((17, 251)), 3, LOOP_PEERS),
    Row("lstm-512", Lstm((256, 64, 512), HALF), 2, CUDNN),
    Row("lstm-512-backward", Lstm((256, 64, 512), HALF, backward=True), 2, CUDNN),
    Row("lstm-1024", Lstm((256, 64, 1024), HALF), 1, CUDNN),
    Row("lstm-1024-backward", Lstm((256, 64, 1024), HALF, backward=True), 1, CUDNN),
    Row("lstm-256", Lstm((256, 16, 256), HALF), 1, CUDNN),
    Row("lstm-256-backward", Lstm((256, 16, 256), HALF, backward=True), 1.2, CUDNN),
    Row("lstm-256-f32", Lstm((256, 16, 256)), 2, CUDNN),
    Row("lstm-256-f32-backward", Lstm((256, 16, 256), backward=True), 2.5, CUDNN),
    Row("lstm-128-f32", Lstm((256, 1, 128)), 1.5, CUDNN),
    Row("lstm-128-f32-backward", Lstm((256, 1, 128), backward=True), 1.5, CUDNN),
    Row("lstm-odd", Lstm((251, 61, 499), HALF), 2, CUDNN),
    Row("lstm-odd-backward", Lstm((251, 61, 499), HALF, backward=True), 2, CUDNN),
    Row("lstm-peephole-backward", PeepholeLstm((256, 64, 512), HALF, backward=True), 5, SCAN),
    Row("gru-512", Gru((256, 64, 512), HALF), 2, CUDNN),
    Row("gru-512-backward", Gru((256, 64, 512), HALF, backward=True), 2, CUDNN),
    Row("gru-before", ResetBeforeGru((256, 64, 512), HALF), 3, SCAN),
    Row("gru-before-backward", ResetBeforeGru((256, 64, 512), HALF, backward=True), 3, SCAN),
    Row("resnet50-batch1", ResNet((1, 224, 224, 3), HALF), 1.1, TORCH),
    Row("resnet50-batch64", ResNet((64, 224, 224, 3), HALF), 1.3, TORCH),
    Row("resnet50-odd", ResNet((61, 217, 231, 3), HALF), 1.3, TORCH),
    Row("resnet18-training", ResNetGradients((128, 224, 224, 3), HALF, depth=18), 1.05, TORCH),
    Row("resnet50-first-result", ResNet((1, 224, 224, 3), HALF), 4, COMPILED, "first result"),
]

ONE_IMAGE = ResNet((1, 3, 224, 224), layout="nchw")

CPU = [
    Row("batch-statistics", BatchStatistics((32, 56, 56, 64)), 2.5, CPU_PEERS),
    Row("batch-statistics-odd", BatchStatistics((31, 55, 57, 67)), 2.5, CPU_PEERS),
    Row("layer-norm", GeluLayerNorm((1024, 1024)), 1, CPU_PEERS),
    Row("layer-norm-odd", GeluLayerNorm((1021, 1027)), 1, CPU_PEERS),
    Row("softmax", Softmax((1024, 1024)), 1, (*CPU_PEERS, "numpy")),
    Row("softmax-odd", Softmax((1021, 1027)), 1, (*CPU_PEERS, "numpy")),
    Row("while", TanhLoop((16, 256)), 1, LOOP_PEERS),
    Row("while-odd", TanhLoop((17, 251)), 1, LOOP_PEERS),
    Row("lstm-128", Lstm((256, 1, 128)), 2, CPU_PEERS),
    Row("lstm-256", Lstm((128, 16, 256)), 1.3, CPU_PEERS),
    Row("lstm-256-backward", Lstm((128, 16, 256), backward=True), 1.4, LOOP_PEERS),
    Row("lstm-odd", Lstm((127, 15, 251)), 1.3, CPU_PEERS),
    Row("gru-128", Gru((256, 1, 128)), 2, CPU_PEERS),
    Row("gru-256", Gru((128, 16, 256)), 1.3, CPU_PEERS),
    Row("gru-256-backward", Gru((128, 16, 256), backward=True), 2, LOOP_PEERS),
    Row("tiny-call", TinyClassifier((1, 16)), 1, (*CPU_PEERS, "numpy")),
    Row("resnet50-batch1", ONE_IMAGE, 1.25, RUNTIMES),
    Row("resnet50-odd", ResNet((1, 3, 217, 231), layout="nchw"), 1.25, RUNTIMES),
    Row("resnet18-training", ResNetTraining((16, 224, 224, 3), depth=18), 1.4, EAGER),
    Row("resnet50-first-result", ONE_IMAGE, 10, COMPILED, "first result"),
    Row("resnet50-warm-start", ONE_IMAGE, 0.5, ("onnxruntime",), "warm start"),
]

for family in (cumulative, sorting, images, suppression, attention, bert, quantized):
    CPU += family.CPU
    CUDA += family.CUDA
CPU += speech.CPU

ROWS = {"cpu": CPU, "cuda": CUDA}
