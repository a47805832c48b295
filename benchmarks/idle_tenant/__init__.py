"""What an idle `native` tenant costs, beside the same programs with kubeadm's flags."""
