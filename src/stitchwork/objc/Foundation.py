"""The part of Foundation that MPSGraph and MPS programs use."""

from stitchwork.objc.bridge.coders import (
    NSCoder,
    NSKeyedArchiver,
    NSKeyedArchiveRootObjectKey,
    NSKeyedUnarchiver,
)
from stitchwork.objc.bridge.constants import apple_names
from stitchwork.objc.bridge.objects import NSObject, suggestions_for
from stitchwork.objc.bridge.sets_and_strings import NSSet, NSString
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
from stitchwork.objc.mtl.structs import NSUIntegerMax

NSMakeRange = NSRange

__all__ = apple_names(globals())
__getattr__ = suggestions_for(__name__)
