"""Forward, backward, Viterbi and Kalman recursions. They know nothing of emissions."""
