"""Makes the official OpenMMLab packages run on current PyTorch with nothing compiled.

Import this before mmdet or mmyolo. Every adaptation of the stack lives in this package.
"""

from pedestrian_ext.compat import config_bases, mmcv_check, mmcv_ops

if not mmcv_check.has_compiled_ops():
    mmcv_ops.install()
config_bases.install()
