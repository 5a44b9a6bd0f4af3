"""The six classifiers by name, and the hyperparameters that each paper used."""

from typing import Literal

from classifier_core.classifiers.base import Learner
from classifier_core.classifiers.discriminant import Discriminant
from classifier_core.classifiers.knn import Knn
from classifier_core.classifiers.mlp import Mlp
from classifier_core.classifiers.naive_bayes import NaiveBayes
from classifier_core.classifiers.svm.learner import Svm
from classifier_core.classifiers.tree import Tree

ClassifierName = Literal["knn", "svm", "discriminant", "naive-bayes", "tree", "network"]
Paper = Literal["swin-lbp", "pfp-lhcinca", "mscs"]

CLASSIFIER_TITLES: dict[ClassifierName, str] = {
    "knn": "kNN",
    "svm": "SVM",
    "discriminant": "Discriminant",
    "naive-bayes": "Naive Bayes",
    "tree": "Tree",
    "network": "Network",
}

_DEFAULTS: dict[ClassifierName, Learner] = {
    "knn": Knn(),
    "svm": Svm(),
    "discriminant": Discriminant(),
    "naive-bayes": NaiveBayes(),
    "tree": Tree(),
    "network": Mlp(),
}

PAPER_SETTINGS: dict[Paper, dict[ClassifierName, Learner]] = {
    "swin-lbp": _DEFAULTS,
    "pfp-lhcinca": {
        **_DEFAULTS,
        "knn": Knn(neighbours=70, distance="correlation", weight="squared inverse"),
        "svm": Svm(kernel="gaussian", box=3, scale=5.6, standardise=False, coding="one-vs-one"),
        "tree": Tree(splits=51, criterion="deviance"),
    },
    "mscs": {
        **_DEFAULTS,
        "svm": Svm(kernel="gaussian", coding="one-vs-one"),
        "tree": Tree(smallest_leaf=50),
    },
}
