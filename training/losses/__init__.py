"""The loss that `Trainer` optimises: a mean over all the labels of an update."""
