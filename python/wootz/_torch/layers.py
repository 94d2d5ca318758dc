"""The classes that models pickled after the first release's `accelerate` refer to."""

from torch import nn

WootzLinear = nn.Linear
WootzConv1d, WootzConv2d, WootzConv3d = nn.Conv1d, nn.Conv2d, nn.Conv3d
WootzConvTranspose1d = nn.ConvTranspose1d
WootzConvTranspose2d = nn.ConvTranspose2d
WootzConvTranspose3d = nn.ConvTranspose3d
