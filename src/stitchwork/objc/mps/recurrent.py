"""Recurrent layers and their states."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias

from stitchwork import kernels as kn
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.bridge.wrappers import appender, expect_array
from stitchwork.objc.mps.archiving import MPSKernel
from stitchwork.objc.mps.matrices import MPSMatrix
from stitchwork.objc.mps.recurrent_descriptors import MPSRNNDescriptor, as_descriptor
from stitchwork.objc.mps.states import MPSState
from stitchwork.objc.mtl.commands import MTLCommandBuffer, as_commands
from stitchwork.objc.mtl.devices import MTLDevice, name_of
from stitchwork.objc.mtl.structs import MTLOrigin

Matrices: TypeAlias = Sequence[MPSMatrix]
Offsets: TypeAlias = Sequence[int] | None


class MPSRNNRecurrentMatrixState(MPSState):
    """Each layer's last output and, for an LSTM, its memory cell."""

    _native: kn.RecurrentState

    def getRecurrentOutputMatrixForLayerIndex_(self, layer: int) -> MPSMatrix | None:
        return self._outputs.get(layer)

    def getMemoryCellMatrixForLayerIndex_(self, layer: int) -> MPSMatrix | None:
        return self._memory_cells.get(layer)

    @functools.cached_property
    def _outputs(self) -> dict[int, MPSMatrix]:
        return _by_layer(self._native.outputs)

    @functools.cached_property
    def _memory_cells(self) -> dict[int, MPSMatrix]:
        return _by_layer(self._native.cells)


State: TypeAlias = MPSRNNRecurrentMatrixState


class MPSRNNMatrixTrainingState(MPSState):
    """What the gradient needs of one forward step."""


class _Layer(MPSKernel):
    _getters = {
        "inputFeatureChannels": "input_channels",
        "outputFeatureChannels": "output_channels",
    }
    _settings = {
        "storeAllIntermediateStates": "store_all_states",
        "recurrentOutputIsTemporary": "temporary_states",
    }


class MPSRNNMatrixInferenceLayer(_Layer):
    """One recurrent layer with fixed weights, or a stack of them."""

    _native: kn.RNNInferenceLayer
    _native_class = kn.RNNInferenceLayer
    _getters = {"numberOfLayers": "layer_count"}
    _settings = {"bidirectionalCombineMode": "combine_mode"}

    def initWithDevice_rnnDescriptor_(
        self, device: MTLDevice, descriptor: MPSRNNDescriptor
    ) -> Self:
        return self.initWithDevice_rnnDescriptors_(device, [descriptor])

    def initWithDevice_rnnDescriptors_(self, device: MTLDevice, descriptors: Any) -> Self:
        stack = [*map(as_descriptor, expect_array(descriptors, "the descriptors"))]
        self._native = kn.RNNInferenceLayer(stack, device=name_of(device))
        return self

    def encodeSequenceToCommandBuffer_sourceMatrices_destinationMatrices_recurrentInputState_recurrentOutputStates_(  # noqa: E501
        self,
        commands: MTLCommandBuffer,
        xs: Matrices,
        ys: Matrices,
        state: State | None,
        states_out: Any,
    ) -> None:
        self._encode(commands, xs, None, ys, None, state, states_out)

    def _encode(
        self,
        commands: MTLCommandBuffer,
        sources: Matrices,
        source_offsets: Offsets,
        destinations: Matrices,
        destination_offsets: Offsets,
        state: State | None,
        states_out: Any,
    ) -> None:
        hand_over = _state_appender(states_out)
        states = self._native.encode(
            as_commands(commands),
            _matrices(sources, "the sources"),
            _matrices(destinations, "the destinations"),
            _state(state),
            source_offsets=source_offsets,
            destination_offsets=destination_offsets,
        )
        hand_over(states)

    encodeSequenceToCommandBuffer_sourceMatrices_sourceOffsets_destinationMatrices_destinationOffsets_recurrentInputState_recurrentOutputStates_ = _encode  # noqa: E501

    def encodeBidirectionalSequenceToCommandBuffer_sourceSequence_destinationForwardMatrices_destinationBackwardMatrices_(  # noqa: E501
        self, commands: MTLCommandBuffer, xs: Matrices, forward: Matrices, backward: Matrices | None
    ) -> None:
        self._native.encode_bidirectional(
            as_commands(commands),
            _matrices(xs, "the sources"),
            _matrices(forward, "the forward destinations"),
            _optional_matrices(backward, "the backward destinations"),
        )


class MPSRNNMatrixTrainingLayer(_Layer):
    """One forward layer. Its weights are the caller's list, with a matrix for each defined id."""

    _native: kn.RNNTrainingLayer
    _native_class = kn.RNNTrainingLayer
    _settings = {
        "accumulateWeightGradients": "accumulate_weight_gradients",
        "trainingStateIsTemporary": "temporary_training_states",
    }

    def initWithDevice_rnnDescriptor_trainableWeights_(
        self, device: MTLDevice, descriptor: MPSRNNDescriptor, weights_out: Any
    ) -> Self:
        hand_over = appender(weights_out, "the trainable weights")
        self._native = kn.RNNTrainingLayer(as_descriptor(descriptor), device=name_of(device))
        hand_over(map(MPSMatrix._around, self._native.trainable_weights or ()))
        return self

    def createWeightMatrices_(self, matrices_out: Any) -> None:
        appender(matrices_out, "the matrices")(map(MPSMatrix._around, self._native.new_weights()))

    def createWeightGradientMatrices_dataType_(self, matrices_out: Any, data_type: int) -> None:
        zeros = self._native.new_weight_gradients(as_dtype(data_type))
        appender(matrices_out, "the matrices")(map(MPSMatrix._around, zeros))

    def encodeCopyWeightsToCommandBuffer_weights_matrixId_matrix_copyFromWeightsToMatrix_matrixOffset_(  # noqa: E501
        self,
        commands: MTLCommandBuffer,
        weights: Matrices,
        matrix_id: Any,
        matrix: MPSMatrix,
        exports: bool,
        offset: Any,
    ) -> None:
        """The offset's x is a row of `matrix`, and its y a column."""
        encode = self._native.encode_export if exports else self._native.encode_import
        ours, theirs = _matrices(weights, "the weights"), MPSMatrix._unwrapped(matrix, "the matrix")
        row, column, _ = MTLOrigin._of(offset)
        encode(as_commands(commands), ours, matrix_id, theirs, row=row, column=column)

    def encodeForwardSequenceToCommandBuffer_sourceMatrices_destinationMatrices_trainingStates_weights_(  # noqa: E501
        self, commands: MTLCommandBuffer, xs: Matrices, ys: Matrices, saved: Any, weights: Matrices
    ) -> None:
        self._encode_forward(commands, xs, None, ys, None, saved, None, None, weights)

    def _encode_forward(
        self,
        commands: MTLCommandBuffer,
        sources: Matrices,
        source_offsets: Offsets,
        destinations: Matrices,
        destination_offsets: Offsets,
        saved_out: Any,
        state: State | None,
        states_out: Any,
        weights: Matrices,
    ) -> None:
        save, hand_over = appender(saved_out, "the training states"), _state_appender(states_out)
        saved, states = self._native.encode_forward(
            as_commands(commands),
            _matrices(sources, "the sources"),
            _matrices(destinations, "the destinations"),
            _matrices(weights, "the weights"),
            _state(state),
            source_offsets=source_offsets,
            destination_offsets=destination_offsets,
        )
        save(map(MPSRNNMatrixTrainingState._around, saved))
        hand_over(states)

    encodeForwardSequenceToCommandBuffer_sourceMatrices_sourceOffsets_destinationMatrices_destinationOffsets_trainingStates_recurrentInputState_recurrentOutputStates_weights_ = _encode_forward  # noqa: E501

    def encodeGradientSequenceToCommandBuffer_forwardSources_sourceGradients_destinationGradients_weightGradients_trainingStates_weights_(  # noqa: E501
        self,
        commands: MTLCommandBuffer,
        xs: Matrices,
        dys: Matrices,
        dxs: Matrices | None,
        sums: Matrices | None,
        saved: Any,
        weights: Matrices,
    ) -> None:
        self._encode_gradient(
            commands, xs, None, dys, None, dxs, None, sums, saved, None, None, weights
        )

    def _encode_gradient(
        self,
        commands: MTLCommandBuffer,
        sources: Matrices,
        source_offsets: Offsets,
        gradients: Matrices,
        gradient_offsets: Offsets,
        destinations: Matrices | None,
        destination_offsets: Offsets,
        weight_gradients: Matrices | None,
        saved: Any,
        state: State | None,
        states_out: Any,
        weights: Matrices,
    ) -> None:
        hand_over = _state_appender(states_out)
        states = self._native.encode_gradient(
            as_commands(commands),
            _matrices(sources, "the forward sources"),
            _matrices(gradients, "the source gradients"),
            MPSRNNMatrixTrainingState._each_unwrapped(saved, "the training states"),
            _matrices(weights, "the weights"),
            _state(state),
            destinations=_optional_matrices(destinations, "the destination gradients"),
            weight_gradients=_optional_matrices(weight_gradients, "the weight gradients"),
            source_offsets=source_offsets,
            gradient_offsets=gradient_offsets,
            destination_offsets=destination_offsets,
        )
        hand_over(states)

    encodeGradientSequenceToCommandBuffer_forwardSources_forwardSourceOffsets_sourceGradients_sourceGradientOffsets_destinationGradients_destinationOffsets_weightGradients_trainingStates_recurrentInputState_recurrentOutputStates_weights_ = _encode_gradient  # noqa: E501


_matrices = MPSMatrix._each_unwrapped


def _optional_matrices(matrices: Matrices | None, what: str) -> list[kn.Matrix] | None:
    return None if matrices is None else _matrices(matrices, what)


def _by_layer(matrices: Iterable[kn.Matrix | None]) -> dict[int, MPSMatrix]:
    return {layer: MPSMatrix._around(x) for layer, x in enumerate(matrices) if x is not None}


def _state(state: State | None) -> Any:
    return None if state is None else State._unwrapped(state, "the recurrent input state")


def _state_appender(out: Any) -> Callable[[list[kn.RecurrentState]], None]:
    extend = appender([] if out is None else out, "the recurrent output states")
    return lambda states: extend(map(State._around, states))
