"""Which parts of a conversation made a language model give its answer?"""

from apportion.catalog import Catalog
from apportion.client import Client, Study
from apportion.errors import BackendError, CapReached, RequestError, ServiceError
from apportion.explain import explain
from apportion.games.aggregators import BanzhafAggregator, ShapleyAggregator
from apportion.games.estimate import estimate
from apportion.games.estimator import Stop

__all__ = [
    "BackendError",
    "BanzhafAggregator",
    "CapReached",
    "Catalog",
    "Client",
    "RequestError",
    "ServiceError",
    "ShapleyAggregator",
    "Stop",
    "Study",
    "estimate",
    "explain",
]
