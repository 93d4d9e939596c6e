"""The part of Foundation that MPSGraph and MPS programs use."""

from stitchwork.objc.bridge.objects import NSObject, suggestions_for
from stitchwork.objc.bridge.values import (
    NSURL,
    NSArray,
    NSData,
    NSDictionary,
    NSError,
    NSMutableArray,
    NSMutableData,
    NSMutableDictionary,
    NSNumber,
    NSRange,
)

NSMakeRange = NSRange

__getattr__ = suggestions_for(__name__)
