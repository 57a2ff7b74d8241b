"""Sizes past which input is refused, before anything is allocated."""

MAX_LEN = 2_048  # check-ins in an attention window
MAX_BUCKETS = 1_000_000  # rows of a time or distance table
MAX_DIM = 2_048  # width of an embedding
MAX_GEOHASH_DIM = 128  # width of SANST's characters, and of its Bi-LSTM
MAX_BLOCKS = 16
MAX_HEADS = 32
MAX_DAYS = 10_000  # SANST's time window
MAX_TRAINING_NEGATIVES = 4_096
MAX_NEGATIVES = 1_000_000  # in an evaluation
MAX_COPIED_CHECKINS = 50_000_000  # in the limited histories of one evaluation
MAX_HISTORY = 100_000  # check-ins that the mobility model reads for one query
MAX_QUERIES = 200_000  # lists that the mobility ranker trains on
MAX_FEATURES = 512  # inputs of the mobility ranker
MAX_K = 10_000_000
MAX_RESULT_ROWS = 50_000_000  # requests x k in one predict_topk table
MAX_STOPS = 20  # between the ends of one trip
LEAST_SPEED_KMH = 0.1  # of a walk
MAX_TABLE_WEIGHTS = 1_000_000_000  # in a network's embedding tables
MAX_LAYER_WEIGHTS = 50_000_000  # in its other layers
MAX_ACTIVATIONS = 500_000_000  # numbers that one training step holds
MAX_OPENING_HOURS = 1_000  # characters of one expression
MAX_CONTAINS = 1_000  # texts that one ``where`` searches for
MAX_CONTAINS_LENGTH = 30_000  # characters of those texts together
MAX_QUERY_LENGTH = 1_000  # characters of a search by words
