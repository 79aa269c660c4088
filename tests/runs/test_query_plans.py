"""Every deployment of the fixtures is watched for scans. This shows that the watch can fail."""

import pymongo
import pytest

from tests.support.deployment import Deployment
from tests.support.query_plans import no_collection_scan


def test_a_query_with_no_index_is_caught(services, tmp_path):
    deployment = Deployment(services, tmp_path)
    with pymongo.MongoClient(deployment.env["LOOPPLAN_MONGO_URI"]) as product:
        runs = product.get_default_database().runs
        runs.insert_one({"colour": "red"})
        with pytest.raises(AssertionError, match="colour"), no_collection_scan(deployment):
            runs.find_one({"colour": "red"})
    deployment.close()
