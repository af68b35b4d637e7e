from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmoc import KernelMomentClassifier


@parametrize_with_checks([KernelMomentClassifier(), KernelMomentClassifier(n_landmarks=None)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
