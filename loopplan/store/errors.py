"""Tells an outage of MongoDB from a request that it will never take."""

from pymongo.errors import BulkWriteError, InvalidOperation, OperationFailure, PyMongoError

# A bad value or path, a duplicate key, a failed validation, and a document or a transaction that is too large.
_REFUSALS = {2, 9, 14, 28, 40, 52, 66, 121, 257, 388, 10334, 11000, 17419, 17420}


def is_store_outage(error: BaseException) -> bool:
    if isinstance(error, BulkWriteError):
        return not any(problem["code"] in _REFUSALS for problem in error.details["writeErrors"])
    if isinstance(error, OperationFailure):
        return error.code not in _REFUSALS
    return isinstance(error, PyMongoError) and not isinstance(error, InvalidOperation)
