"""Through any sequence of changes, labels keep their meaning and a stored model its scores."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from fastmoc import RareSVC, load, save

N_TOPICS, WIDTH = 5, 120
NAMES = {"words": ["e", "b", "d", "a", "c"], "numbers": [7, 3, 12, 2, 5]}


def draw(topics, n_rows, seed):
    """Texts that are each about one of those topics, or about none if one of them is -1."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.resize(topics, n_rows))
    words = rng.integers(8 * N_TOPICS, WIDTH, (n_rows, 12))
    words[y >= 0, :5] = 8 * y[y >= 0, None] + rng.integers(8, size=((y >= 0).sum(), 5))
    entries = np.ones(words.size), (np.arange(n_rows).repeat(12), words.ravel())
    return normalize(sparse.csr_matrix(entries, (n_rows, WIDTH))), y


X_TEST, TOPIC_OF_TEST = draw(range(-1, N_TOPICS), 360, 0)


class Changes(RuleBasedStateMachine):
    """`topics` are those that the model must know, each under its name."""

    @initialize(
        are_tags=st.booleans(),
        names=st.sampled_from(list(NAMES.values())),
        topics=st.permutations(range(N_TOPICS)),
        n_topics=st.integers(1, 3),
    )
    def fit(self, are_tags, names, topics, n_topics):
        self.are_tags, self.names, self.seed = are_tags, names, 0
        self.topics = topics[: n_topics if are_tags else 3]
        self.model = RareSVC(keep_rows=True).fit(*self.batch(self.topics, 240))

    def batch(self, topics, n_rows):
        self.seed += 1
        X, y = draw([-1, -1, -1, *topics] if self.are_tags else topics, n_rows, self.seed)
        if not self.are_tags:
            return X, np.array(self.names)[y]
        return X, pd.DataFrame({self.names[topic]: y == topic for topic in topics})

    def unknown_topic(self):
        return min(set(range(N_TOPICS)) - set(self.topics))

    @rule(n_rows=st.sampled_from([8, 160]), data=st.data())
    def update(self, n_rows, data):
        self.model.partial_fit(*self.batch(data.draw(st.permutations(self.topics)), n_rows))

    @precondition(lambda self: len(self.topics) < N_TOPICS)
    @rule()
    def update_with_a_new_label(self):
        self.topics = [self.unknown_topic(), *self.topics]
        self.model.partial_fit(*self.batch(self.topics, 240))

    @precondition(lambda self: len(self.topics) < N_TOPICS)
    @rule()
    def add(self):
        self.topics = [*self.topics, self.unknown_topic()]
        self.teach(self.topics[-1], replace=False)

    @rule(data=st.data())
    def replace(self, data):
        self.teach(data.draw(st.sampled_from(self.topics)), replace=True)

    def teach(self, topic, replace):
        self.seed += 1
        examples, alarms = draw([topic], 30, self.seed)[0], draw([-1], 3, self.seed)[0]
        self.model.add_label(examples, self.names[topic], replace=replace, false_alarms=alarms)

    @precondition(lambda self: len(self.topics) > (1 if self.are_tags else 2))
    @rule(data=st.data())
    def remove(self, data):
        topic = data.draw(st.sampled_from(self.topics))
        self.topics = [each for each in self.topics if each != topic]
        self.model.remove_label(self.names[topic])

    @rule(n_rows=st.sampled_from([16, 200]))
    def recalibrate(self, n_rows):
        self.model.recalibrate(*self.batch(self.topics[::-1], n_rows))

    @rule(as_pickle=st.booleans())
    def store(self, as_pickle):
        scores = self.model.decision_function(X_TEST), self.model.predict_proba(X_TEST)
        if as_pickle:
            self.model = pickle.loads(pickle.dumps(self.model))
        else:
            with tempfile.TemporaryDirectory() as folder:
                save(self.model, Path(folder, "model"))
                self.model = load(Path(folder, "model"))
        np.testing.assert_array_equal(self.model.decision_function(X_TEST), scores[0])
        np.testing.assert_array_equal(self.model.predict_proba(X_TEST), scores[1])

    @invariant()
    def each_name_finds_its_topic(self):
        model = self.model
        names = (model.label_names_ if self.are_tags else model.classes_).tolist()
        assert sorted(names) == sorted(self.names[topic] for topic in self.topics)
        scores = model.decision_function(X_TEST).reshape(len(TOPIC_OF_TEST), -1)
        for topic in self.topics:
            column = scores[:, names.index(self.names[topic])]
            assert roc_auc_score(topic == TOPIC_OF_TEST, column) > 0.95
            if not self.are_tags:
                predicted = model.predict(X_TEST[topic == TOPIC_OF_TEST])
                assert np.mean(predicted == self.names[topic]) > 0.8


Changes.TestCase.settings = settings(max_examples=40, stateful_step_count=8)
TestChanges = pytest.mark.filterwarnings("error")(Changes.TestCase)
