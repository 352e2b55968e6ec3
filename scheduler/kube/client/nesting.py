"""Making JSON safe to decode, whatever a tenant has embedded in it.

The API server stores `managedFields` up to 10,000 levels deep, and anyone who may create a pod
may set them. Even skipping such a field overflows the decoder, and would fail a whole page. Half a
surrogate pair in a ResourceClaim's opaque parameters, which the server passes on as it got them,
would do the same. So the client passes every reply through `decodable`.
"""

import re

import msgspec
import numpy as np

# Far below the decoder's limit, and far beyond any field that scheduling reads.
_DEPTH = 64
# The decoder's limit counts its caller's frames too, and a reader's may be this many more.
_HEADROOM = 300
# Up to this many bytes, counting the brackets mostly settles it, and is quicker than decoding.
_SHORT = 1 << 14
_CHUNK = 1 << 20
_SKIP = msgspec.json.Decoder(msgspec.Raw)
_OPEN, _CLOSE = b"[" * _HEADROOM, b"]" * _HEADROOM
#: An escaped backslash or a whole surrogate pair, which stay, or else half a pair.
_ESCAPES = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
#: By byte: 1 for a bracket that opens, and -1 for one that closes.
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"{[")], _STEPS[list(b"}]")] = 1, -1


def decodable(data: bytes) -> bytes:
    """Return the JSON as it is, or less what a decoder would fail on."""
    if b"\\ud" in data or b"\\uD" in data:
        data = _ESCAPES.sub(lambda found: found[1] or rb"\ufffd", data)
    if len(data) > _SHORT or data.count(b"{") + data.count(b"[") > _HEADROOM:
        try:
            _SKIP.decode(b"".join((_OPEN, data, _CLOSE)))
        except RecursionError:
            return _pruned(data)
        except ValueError:
            pass  # Its reader fails at the same place, and knows what that means.
    return data


def _pruned(data: bytes) -> bytes:
    """Empty every object and array at `_DEPTH`. There may be millions, so none is looped over."""
    # Without its escapes, every quote starts or ends a string.
    plain = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    original = np.frombuffer(data, np.uint8)
    kept, depth, in_string = [], 0, False
    for start in range(0, len(data), _CHUNK):
        chunk = plain[start : start + _CHUNK]
        quoted = np.logical_xor.accumulate(chunk == ord('"')) ^ in_string
        steps = _STEPS[chunk] * ~quoted
        depths = steps.cumsum(dtype=np.int32) + depth
        # A bracket that opens belongs to the level outside it, as one that closes does.
        kept.append(original[start : start + _CHUNK][depths - (steps > 0) < _DEPTH].tobytes())
        depth, in_string = int(depths[-1]), bool(quoted[-1])
    return b"".join(kept)
