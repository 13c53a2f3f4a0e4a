"""Every training setting, defined once: its name (OmniSafe's where it has one), range, default and help."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from safestep.runtime.settings import Count, NonNegative, Positive, Settings, Share
from safestep.sim.interface import EnvOptions

Width = Annotated[int, Meta(ge=1, le=4096)]
Layers = Annotated[tuple[Width, ...], Meta(max_length=16)]
DelaySteps = Annotated[int, Meta(ge=0, le=100)]
Activation = Literal["tanh", "relu", "sigmoid", "softplus", "identity"]
Initialiser = Literal["kaiming_uniform", "xavier_normal", "glorot", "xavier_uniform", "orthogonal"]
Estimator = Literal["gae", "gae-rtg", "vtrace", "plain"]
Weighting = Literal["total_reward", "reward_to_go", "baseline", "q", "advantage", "td_residual"]


def doc(text: str) -> Meta:
    return Meta(description=text)


class TrainSettings(Settings, frozen=True):
    total_steps: Annotated[Count, doc("environment steps to train on")] = 10_000_000
    device: Annotated[str, doc("where the networks are fitted: cpu, cuda or cuda:N")] = "cpu"
    torch_threads: Annotated[Count | None, doc("threads for each process, at most the cores; unset: all")] = None
    parallel: Annotated[int, Meta(ge=1, le=256), doc("processes that train together")] = 1
    vector_env_nums: Annotated[
        Annotated[int, Meta(ge=1, le=16_384)] | None, doc("environments in each process; unset: to suit the simulator")
    ] = None
    warm_start: Annotated[str | None, doc("run folder or checkpoint whose networks to start from")] = None


class AlgoSettings(Settings, frozen=True):
    steps_per_epoch: Annotated[int, Meta(ge=1, le=10_000_000), doc("steps between updates, in all processes")] = 32_000
    update_iters: Annotated[Count, doc("passes over each epoch's steps")] = 4
    critic_iters: Annotated[Count | None, doc("passes for the critics; unset: update_iters")] = None
    batch_size: Annotated[Count, doc("steps in a minibatch, in all processes")] = 512
    target_kl: Annotated[Positive, doc("mean KL at which the policy's passes stop")] = 0.04
    kl_early_stop: Annotated[bool, doc("obey target_kl")] = True
    focops_lam: Annotated[Positive, doc("temperature λ: lower takes larger steps")] = 0.5
    focops_eta: Annotated[Positive, doc("KL η above which a state gets no gradient")] = 0.1
    entropy_coef: Annotated[NonNegative, doc("weight of the entropy bonus")] = 0.0
    obs_normalize: Annotated[bool, doc("standardise observations and clip them at 5")] = True
    reward_normalize: Annotated[bool, doc("divide rewards by their standard deviation")] = False
    cost_normalize: Annotated[bool, doc("the same for costs; the limit stays in raw units")] = False
    use_max_grad_norm: Annotated[bool, doc("obey max_grad_norm")] = True
    max_grad_norm: Annotated[Positive, doc("longest gradient")] = 40.0
    use_critic_norm: Annotated[bool, doc("penalise the critics' squared weights")] = False
    critic_norm_coef: Annotated[NonNegative, doc("weight of that penalty")] = 0.001
    gamma: Annotated[Share, doc("discount of reward")] = 0.99
    cost_gamma: Annotated[Share, doc("discount of cost in its advantage")] = 0.99
    lam: Annotated[Share, doc("GAE λ for reward")] = 0.95
    lam_c: Annotated[Share, doc("GAE λ for cost")] = 0.95
    adv_estimation_method: Annotated[Estimator, doc("advantages and critic targets")] = "gae"
    standardized_rew_adv: Annotated[bool, doc("centre and scale the reward advantage")] = True
    standardized_cost_adv: Annotated[bool, doc("centre the cost advantages")] = True
    penalty_coef: Annotated[NonNegative, doc("fixed price of cost, taken off the reward")] = 0.0
    use_cost: Annotated[bool, doc("fit cost critics and multipliers (FOCOPS only)")] = True
    clip: Annotated[float | None, doc("unused: the FOCOPS loss has no clip")] = None
    weighting: Annotated[Weighting, doc("Ψ in the policy gradient (PolicyGradient only)")] = "advantage"


class ActorSettings(Settings, frozen=True):
    other_spellings: ClassVar = {"activations": "activation"}

    hidden_sizes: Annotated[Layers, doc("widths of the hidden layers")] = (64, 64)
    activation: Annotated[Activation, doc("between layers")] = "tanh"
    lr: Annotated[NonNegative, doc("Adam's learning rate")] = 5e-4


class CriticSettings(ActorSettings, frozen=True):
    hidden_sizes: Annotated[Layers, doc("widths of the hidden layers")] = (128, 128)
    activation: Annotated[Activation, doc("between layers")] = "relu"
    lr: Annotated[NonNegative, doc("Adam's learning rate")] = 2e-3


class ModelSettings(Settings, frozen=True):
    actor_type: Annotated[
        Literal["gaussian_learning", "discrete"] | None, doc("unset: to suit the environment's actions")
    ] = None
    weight_initialization_mode: Annotated[Initialiser, doc("of every layer")] = "kaiming_uniform"
    linear_lr_decay: Annotated[bool, doc("lower the learning rates to 0 over the run")] = True
    std_init: Annotated[Positive, doc("first standard deviation of the actions, whose bounds are ±1")] = 0.6
    exploration_noise_anneal: Annotated[bool, doc("set that deviation from std_range instead of learning it")] = False
    std_range: Annotated[tuple[Positive, Positive], doc("first and last deviation")] = (0.5, 0.1)
    action_gains: Annotated[
        tuple[Positive, ...], doc("for each action, the share of its range that the network's ±1 spans; unset: all")
    ] = ()
    proximity_channels: Annotated[
        tuple[str, ...], doc("patterns of observations that rise from 0 to 1 as an obstacle nears, to be sharpened")
    ] = ()
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()


class LagrangeSettings(Settings, frozen=True):
    cost_limit: Annotated[
        NonNegative | dict[str, NonNegative], doc("limit on mean episode cost, or {name: limit} for each cost")
    ] = 25.0
    cost_margin: Annotated[Share, doc("share of the limit to stay below it by, for the release gate")] = 0.35
    max_over_budget_share: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None, doc("also bound the share of episodes over the limit")
    ] = None
    lambda_optimizer: Annotated[Literal["PID", "SGD", "Adam"], doc("rule that moves the multiplier")] = "PID"
    lambda_lr: Annotated[NonNegative, doc("its learning rate; for PID, the integral gain")] = 0.15
    pid_kp: Annotated[NonNegative, doc("proportional gain")] = 0.3
    pid_kd: Annotated[NonNegative, doc("gain on a rise in cost")] = 0.0
    lambda_warmup: Annotated[Share, doc("share of the run over which these three gains rise from 0")] = 0.0
    lagrangian_multiplier_init: Annotated[NonNegative, doc("first multiplier")] = 0.001
    lagrangian_upper_bound: Annotated[Positive | None, doc("largest multiplier")] = 10.0


class EnvSettings(EnvOptions, frozen=True):
    sensor_noise: Annotated[NonNegative, doc("Gaussian noise, as a share of each channel's deviation")] = 0.0
    action_delay_steps: Annotated[
        tuple[DelaySteps, DelaySteps], doc("shortest and longest delay; each episode draws one")
    ] = (0, 0)

    def __post_init__(self) -> None:
        if self.action_delay_steps[0] > self.action_delay_steps[1]:
            raise ValueError("action_delay_steps must be [shortest, longest]")

    @property
    def options(self) -> EnvOptions:
        return EnvOptions(**{name: getattr(self, name) for name in EnvOptions.__struct_fields__})


class ValidationSettings(Settings, frozen=True):
    validation_share: Annotated[
        Share, doc("extra steps spent on judging the deterministic policy, as a share of total_steps")
    ] = 0.1
    validation_episodes: Annotated[int, Meta(ge=2, le=100_000), doc("most episodes in one validation")] = 128


class LoggerSettings(Settings, frozen=True):
    log_dir: Annotated[str, doc("where run folders go, unless --out names one")] = "./runs"
    use_tensorboard: Annotated[bool, doc("write TensorBoard events")] = True
    use_wandb: Annotated[bool, doc("log to Weights & Biases")] = False
    wandb_project: Annotated[str, doc("its project")] = "safestep"
    window_lens: Annotated[Count, doc("latest episodes that return and cost are averaged over")] = 100
    save_model_freq: Annotated[Count, doc("epochs between numbered checkpoints")] = 100


class Config(Settings, frozen=True):
    env_id: Annotated[str, doc("a task id, a Gymnasium id or module:factory")]
    algo: Annotated[Literal["FOCOPS", "PolicyGradient"], doc("the algorithm")] = "FOCOPS"
    seed: Annotated[int, Meta(ge=0, le=2**53), doc("of the networks and the episodes")] = 0
    train_cfgs: TrainSettings = TrainSettings()
    algo_cfgs: AlgoSettings = AlgoSettings()
    model_cfgs: ModelSettings = ModelSettings()
    lagrange_cfgs: LagrangeSettings = LagrangeSettings()
    env_cfgs: EnvSettings = EnvSettings()
    validation_cfgs: ValidationSettings = ValidationSettings()
    logger_cfgs: LoggerSettings = LoggerSettings()

    @property
    def constrained(self) -> bool:
        return self.algo == "FOCOPS" and self.algo_cfgs.use_cost
