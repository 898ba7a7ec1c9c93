# RL Zoo settings that train on a saved reward:
#   python -m rl_zoo3.train --algo ppo --env CartPole-v1 --conf-file examples/rl_zoo.yml --eval-freq -1
# callback_on_ppo.py writes the reward file.
CartPole-v1:
  policy: MlpPolicy
  n_envs: 4
  n_steps: 256
  n_timesteps: 50000
  env_wrapper:
    - sb3_maxent.LearnedReward:
        reward: cartpole_reward.safetensors
