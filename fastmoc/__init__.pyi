from . import datasets as datasets
from . import evidence as evidence
from . import metrics as metrics
from . import plotting as plotting
from .background.background import Background as Background
from .background.svd import CenteredSVD as CenteredSVD
from .background.svd import centered_svd as centered_svd
from .estimators.evidence import EvidenceOneClassSVM as EvidenceOneClassSVM
from .estimators.evidence import EvidenceSVC as EvidenceSVC
from .estimators.kernel import KernelMomentClassifier as KernelMomentClassifier
from .estimators.label_errors import find_label_errors as find_label_errors
from .estimators.moment import MomentClassifier as MomentClassifier
from .estimators.moment import MomentClassifierCV as MomentClassifierCV
from .estimators.path import MomentPath as MomentPath
from .estimators.path import moment_path as moment_path
from .estimators.svc import RareSVC as RareSVC
from .estimators.text import TextVectorizer as TextVectorizer
from .io.liblinear import export_liblinear as export_liblinear
from .io.model_file import load as load
from .io.model_file import save as save
from .readers.svmlight import read_svmlight as read_svmlight
from .readers.svmlight import read_svmlight_blocks as read_svmlight_blocks
from .review.review import Review as Review

__version__: str
