from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmoc import EvidenceOneClassSVM, EvidenceSVC


@parametrize_with_checks([EvidenceSVC(), EvidenceOneClassSVM()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
