"""From a CSV log of car following to a table of weights with intervals. No simulator takes part in the fit."""

import csv
import sys

import numpy as np

from sb3_maxent import OfflineMaxEntIRL, load_demonstrations

TIME_STEP, HEADWAY = 0.5, 1.5


def compute_gap_error(gap, speed):
    return gap - 2 - HEADWAY * speed


def write_log(path, trip_count):
    """A simulated driver, who is soft-optimal for the weights (-0.1, -0.5, -1) at a discount of 0.99."""
    rng = np.random.default_rng(0)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["trip", "gap", "speed", "relative_speed", "acceleration"])
        for trip in range(trip_count):
            speed, relative_speed = rng.uniform(15, 25), rng.uniform(-3, 3)
            gap = 2 + HEADWAY * speed + rng.uniform(-10, 10)
            for _ in range(60):
                acceleration = rng.normal(0.2334 * compute_gap_error(gap, speed) + 0.6185 * relative_speed, 0.5358)
                writer.writerow([trip, gap, speed, relative_speed, acceleration])
                gap, speed = gap + TIME_STEP * relative_speed, speed + TIME_STEP * acceleration
                relative_speed += TIME_STEP * (rng.normal(0, 0.7) - acceleration)


def compute_features(obs, action):
    gap, speed, relative_speed = obs.T
    return np.column_stack([compute_gap_error(gap, speed), relative_speed, action]) ** 2


write_log("trips.csv", int(sys.argv[1]) if len(sys.argv) > 1 else 200)
columns = {"episode": "trip", "obs": ["gap", "speed", "relative_speed"], "action": "acceleration"}
trips = load_demonstrations("trips.csv", columns=columns, terminated=False)
names = ["gap error squared", "relative speed squared", "acceleration squared"]
irl = OfflineMaxEntIRL(trips[10:], features=compute_features, feature_names=names, gamma=0.99).learn()
print(irl.summarize_weights())
print("On held-out trips:", irl.compute_log_likelihood(trips[:10]))
