"""Writes shop.csv, a made-up log of the weekly offers that a shop made to 3,000 customers."""

import csv
import random
from pathlib import Path

# For each offer: how often the shop makes it, its cost, and the chance that engagement then rises.
OFFERS = {"none": (0.5, 0, 0.1), "email": (0.3, 1, 0.25), "discount": (0.2, 8, 0.7)}
CHURN = (0.3, 0.1, 0.04, 0.02, 0.01)  # by engagement
chance = random.Random(0)

with Path("shop.csv").open("w", newline="") as file:
    rows = csv.writer(file)
    rows.writerow(["customer", "segment", "engagement", "offer", "propensity", "margin", "churned"])
    for customer in range(3000):
        segment, engagement = chance.choice(["business", "consumer"]), chance.randint(1, 4)
        for _ in range(20):  # the log ends after 20 weeks, though the customer may stay
            (offer,) = chance.choices(list(OFFERS), [each[0] for each in OFFERS.values()])
            propensity, cost, rise = OFFERS[offer]
            margin = engagement * (8 if segment == "business" else 5) - cost + chance.gauss(0, 3)
            churned = chance.random() < CHURN[engagement]
            rows.writerow([customer, segment, engagement, offer, propensity, f"{margin:.2f}", churned])
            if churned:
                break
            luck = chance.random()
            engagement = min(max(engagement + (luck < rise) - (luck > 0.7), 0), 4)
