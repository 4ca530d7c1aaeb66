"""Makes the official OpenMMLab packages run on current Python and PyTorch with nothing compiled.

Import this before mmdet or mmyolo. Every adaptation of the stack lives in this package.
"""

from pedestrian_ext.compat import config_bases, mmcv_check, mmcv_ops

_compiled = mmcv_check.has_compiled_ops()
if not _compiled:
    mmcv_ops.install()
mmcv_check.answer_for_the_stack(_compiled)
config_bases.install()
