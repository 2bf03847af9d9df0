"""Predicting and scoring with a trained model."""
