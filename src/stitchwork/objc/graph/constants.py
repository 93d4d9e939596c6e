"""Apple's constants."""

MPSGraphDeploymentPlatformMacOS = 0
MPSGraphDeploymentPlatformIOS = 1
MPSGraphDeploymentPlatformTvOS = 2
MPSGraphDeploymentPlatformVisionOS = 3

MPSGraphDeviceTypeMetal = 0

MPSGraphExecutionStageCompleted = 0

MPSGraphFFTScalingModeNone = 0
MPSGraphFFTScalingModeSize = 1
MPSGraphFFTScalingModeUnitary = 2

MPSGraphLossReductionTypeAxis = 0
MPSGraphLossReductionTypeNone = 0
MPSGraphLossReductionTypeSum = 1
MPSGraphLossReductionTypeMean = 2

MPSGraphNonMaximumSuppressionCoordinateModeCornersHeightFirst = 0
MPSGraphNonMaximumSuppressionCoordinateModeCornersWidthFirst = 1
MPSGraphNonMaximumSuppressionCoordinateModeCentersHeightFirst = 2
MPSGraphNonMaximumSuppressionCoordinateModeCentersWidthFirst = 3

MPSGraphOptimizationLevel0 = 0
MPSGraphOptimizationLevel1 = 1

MPSGraphOptimizationProfilePerformance = 0
MPSGraphOptimizationProfilePowerEfficiency = 1

MPSGraphOptionsNone = 0
MPSGraphOptionsDefault = 1
MPSGraphOptionsSynchronizeResults = 1
MPSGraphOptionsVerbose = 2

MPSGraphPaddingModeConstant = 0
MPSGraphPaddingModeReflect = 1
MPSGraphPaddingModeSymmetric = 2
MPSGraphPaddingModeClampToEdge = 3
MPSGraphPaddingModeZero = 4
MPSGraphPaddingModePeriodic = 5
MPSGraphPaddingModeAntiPeriodic = 6

MPSGraphPaddingStyleExplicit = 0
MPSGraphPaddingStyleTF_VALID = 1
MPSGraphPaddingStyleTF_SAME = 2
MPSGraphPaddingStyleExplicitOffset = 3
MPSGraphPaddingStyleONNX_SAME_LOWER = 4

MPSGraphPoolingReturnIndicesNone = 0
MPSGraphPoolingReturnIndicesGlobalFlatten1D = 1
MPSGraphPoolingReturnIndicesGlobalFlatten2D = 2
MPSGraphPoolingReturnIndicesGlobalFlatten3D = 3
MPSGraphPoolingReturnIndicesGlobalFlatten4D = 4
MPSGraphPoolingReturnIndicesLocalFlatten1D = 5
MPSGraphPoolingReturnIndicesLocalFlatten2D = 6
MPSGraphPoolingReturnIndicesLocalFlatten3D = 7
MPSGraphPoolingReturnIndicesLocalFlatten4D = 8

MPSGraphRandomDistributionUniform = 0
MPSGraphRandomDistributionNormal = 1
MPSGraphRandomDistributionTruncatedNormal = 2

MPSGraphRandomNormalSamplingInvCDF = 0
MPSGraphRandomNormalSamplingBoxMuller = 1

MPSGraphReducedPrecisionFastMathDefault = 0
MPSGraphReducedPrecisionFastMathNone = 0
MPSGraphReducedPrecisionFastMathAllowFP16Conv2DWinogradTransformIntermediate = 2
MPSGraphReducedPrecisionFastMathAllowFP16Intermediates = 2
MPSGraphReducedPrecisionFastMathAllowConvertingOperandsFromFP32ToFP19 = 4

MPSGraphReductionModeMin = 0
MPSGraphReductionModeMax = 1
MPSGraphReductionModeSum = 2
MPSGraphReductionModeProduct = 3
MPSGraphReductionModeArgumentMin = 4
MPSGraphReductionModeArgumentMax = 5

MPSGraphResizeNearestRoundingModeRoundPreferCeil = 0
MPSGraphResizeNearestRoundingModeRoundPreferFloor = 1
MPSGraphResizeNearestRoundingModeCeil = 2
MPSGraphResizeNearestRoundingModeFloor = 3
MPSGraphResizeNearestRoundingModeRoundToEven = 4
MPSGraphResizeNearestRoundingModeRoundToOdd = 5

MPSGraphResizeNearest = 0
MPSGraphResizeBilinear = 1

MPSGraphRNNActivationNone = 0
MPSGraphRNNActivationRelu = 1
MPSGraphRNNActivationTanh = 2
MPSGraphRNNActivationSigmoid = 3
MPSGraphRNNActivationHardSigmoid = 4

MPSGraphScatterModeAdd = 0
MPSGraphScatterModeSub = 1
MPSGraphScatterModeMul = 2
MPSGraphScatterModeDiv = 3
MPSGraphScatterModeMin = 4
MPSGraphScatterModeMax = 5
MPSGraphScatterModeSet = 6

MPSGraphSparseStorageCOO = 0
MPSGraphSparseStorageCSC = 1
MPSGraphSparseStorageCSR = 2

MPSGraphTensorNamedDataLayoutNCHW = 0
MPSGraphTensorNamedDataLayoutNHWC = 1
MPSGraphTensorNamedDataLayoutOIHW = 2
MPSGraphTensorNamedDataLayoutHWIO = 3
MPSGraphTensorNamedDataLayoutCHW = 4
MPSGraphTensorNamedDataLayoutHWC = 5
MPSGraphTensorNamedDataLayoutHW = 6
MPSGraphTensorNamedDataLayoutNCDHW = 7
MPSGraphTensorNamedDataLayoutNDHWC = 8
MPSGraphTensorNamedDataLayoutOIDHW = 9
MPSGraphTensorNamedDataLayoutDHWIO = 10
