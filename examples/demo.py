"""Chooses a kernel on the breast-cancer data, and trains a small network on digits."""

import time
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

import vcfast

DEVICE = "cuda" if torch.cuda.is_available() and vcfast.build_info()["cuda"] else "cpu"


def report(name: str, accuracy: float, seconds: float) -> None:
    print(f"  {name:<36} {accuracy:7.1%} {seconds:8.3f} s")


def choose_a_kernel() -> None:
    print("Breast cancer, unscaled: test accuracy, and time to choose and fit")
    x, y = load_breast_cancer(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x, y, stratify=y, random_state=0)
    x, x_later, y, y_later = train_test_split(x, y, test_size=0.4, stratify=y, random_state=0)

    def fit(name: str, model: Any, rows: np.ndarray, labels: np.ndarray) -> Any:
        start = time.perf_counter()
        model.fit(rows, labels)
        seconds = time.perf_counter() - start
        report(name, model.score(x_test, y_test), seconds)
        return model

    grid = {"gamma": 2.0 ** np.arange(-16, 9), "C": 4.0 ** np.arange(-1, 5)}
    search = make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, n_jobs=-1))
    fit("StandardScaler, GridSearchCV(SVC())", search, x, y)
    choice = fit("KernelSelector()", vcfast.KernelSelector(device=DEVICE), x, y).best_params_
    again = vcfast.HullClassifier(**choice, device=DEVICE)
    fit("its choice, fitted to other rows", again, x_later, y_later)
    print(f"  The choice: {choice}")


def train(head_type: type, vc_weight: float, seed: int) -> tuple[float, float]:
    images, digits = load_digits(return_X_y=True)
    parts = train_test_split(
        np.float32(images / 16), digits, train_size=100, stratify=digits, random_state=seed
    )
    x, x_test, y, y_test = (torch.tensor(part, device=DEVICE) for part in parts)
    torch.manual_seed(seed)
    body = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128)).to(DEVICE)
    head, vc_loss = head_type(128, 10).to(DEVICE), vcfast.VCLoss()
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()])

    start = time.perf_counter()
    for _ in range(200):
        features = body(x)
        loss = nn.functional.cross_entropy(head(features), y)
        if vc_weight:
            loss = loss + vc_weight * vc_loss(features, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    accuracy = (head(body(x_test)).argmax(1) == y_test).float().mean().item()
    return accuracy, time.perf_counter() - start


def train_networks() -> None:
    print("Digits, 10 images a class: test accuracy and time to train, mean of 3 seeds")
    for name, head_type, vc_weight in (
        ("cross-entropy", nn.Linear, 0),
        ("cross-entropy, VCHead", vcfast.VCHead, 0),
        ("cross-entropy, VCHead and VCLoss", vcfast.VCHead, 0.1),
    ):
        report(name, *np.mean([train(head_type, vc_weight, seed) for seed in range(3)], 0))


if __name__ == "__main__":
    print(f"Back end: {DEVICE}, {vcfast.build_info()}")
    choose_a_kernel()
    train_networks()
