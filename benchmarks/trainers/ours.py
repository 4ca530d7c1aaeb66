"""This package, as ``pedext train`` runs it."""

from mmengine.hooks import Hook

from pedestrian_ext.engine import PedestrianRunner
from pedestrian_ext.engine.configs import load_config


def train(job, watch, **overrides):
    settings = {"img_size": job["size"], "batch_size": job["batch"], "precision": job["precision"]}
    schedule = {"epochs": job["schedule"], "val_interval": job["schedule"]}
    places = {"data_root": job["coco"], "work_dir": job["out"]}
    runner = PedestrianRunner(load_config(f"{job['model']}.py", settings | schedule | places | overrides))

    def stop(_):
        watch.stop(waited=runner.train_loop.waited, gflops=runner.record["gflops"])

    hook = Hook()
    hook.before_train_epoch, hook.after_train_epoch = watch.start, stop
    runner.register_hook(hook)
    runner.train()
