"""scikit-learn pipelines, through skl2onnx. See converter_cases.py."""

import numpy as np
import skl2onnx
from converter_cases import RANDOM, Array, Exported, main, model, noise
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline


def table(rows: int, has_gaps: bool) -> Array:
    """Four columns of measurements, and one of categories."""
    x = noise(rows, 5)
    x[:, 4] = RANDOM.randint(0, 3, rows)
    if has_gaps:
        x[::3, 1] = np.nan
    return x


def convert(*steps: BaseEstimator, classifies: bool = True, has_gaps: bool = False) -> Exported:
    x = table(90, has_gaps)
    y = x[:, 0] + x[:, 2] * x[:, 3] + x[:, 4] / 2
    pipeline = make_pipeline(*steps).fit(x, np.digitize(y, [0, 1]) if classifies else y)
    options = {"zipmap": False} if classifies else None
    exported = skl2onnx.to_onnx(
        pipeline, x[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3}
    )
    return exported, [[table(rows, has_gaps)] for rows in (1, 23)]


@model
def sklearn_boosted_table() -> Exported:
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.RobustScaler())
    columns = compose.make_column_transformer(
        (numbers, [0, 1, 2]),
        (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), [3]),
        (preprocessing.OneHotEncoder(sparse_output=False), [4]),
    )
    return convert(columns, ensemble.GradientBoostingClassifier(n_estimators=8), has_gaps=True)


@model
def sklearn_neighbors() -> Exported:
    classifier = neighbors.KNeighborsClassifier(4, weights="distance")
    return convert(decomposition.PCA(3, whiten=True), classifier)


@model
def sklearn_neighbor_imputer() -> Exported:
    return convert(impute.KNNImputer(), linear_model.Ridge(), classifies=False, has_gaps=True)


@model
def sklearn_stacking() -> Exported:
    parts = [
        ("svm", svm.SVC(probability=True)),
        ("bayes", naive_bayes.GaussianNB()),
        ("mlp", neural_network.MLPClassifier((6,), max_iter=20)),
        ("forest", ensemble.ExtraTreesClassifier(4, max_depth=4)),
    ]
    return convert(preprocessing.PowerTransformer(), ensemble.StackingClassifier(parts, cv=2))


@model
def sklearn_calibrated() -> Exported:
    classifier = calibration.CalibratedClassifierCV(svm.LinearSVC(), method="isotonic", cv=2)
    return convert(
        preprocessing.PolynomialFeatures(), feature_selection.SelectKBest(k=6), classifier
    )


@model
def sklearn_ada_boost() -> Exported:
    return convert(ensemble.AdaBoostRegressor(n_estimators=5), classifies=False)


@model
def sklearn_gaussian_process() -> Exported:
    kernel = gaussian_process.kernels.Matern() + gaussian_process.kernels.RationalQuadratic()
    regressor = gaussian_process.GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None)
    return convert(preprocessing.Normalizer(), regressor, classifies=False)


@model
def sklearn_mixture() -> Exported:
    return convert(preprocessing.MinMaxScaler(), mixture.GaussianMixture(3), classifies=False)


@model
def sklearn_isolation_forest() -> Exported:
    return convert(ensemble.IsolationForest(n_estimators=4), classifies=False)


@model
def sklearn_outlier_factor() -> Exported:
    return convert(neighbors.LocalOutlierFactor(5, novelty=True), classifies=False)


if __name__ == "__main__":
    np.random.seed(0)
    main()
