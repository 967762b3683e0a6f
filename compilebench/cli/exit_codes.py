from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    SOME_FAILED = 1
    BAD_REQUEST = 2
    OWN_FAULT = 3
    INTERRUPTED = 130
