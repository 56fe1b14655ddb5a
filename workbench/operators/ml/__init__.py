"""The ai.onnx.ml domain: the operators of scikit-learn, LightGBM and XGBoost exports."""
