"""One diagonalisation of an impurity with a discrete bath, at finite temperature."""
