package kata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func mentions(text string, phrases ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// isOverQuota is also so for a new quota, until its controller has counted.
func isOverQuota(err error) bool {
	return apierrors.IsForbidden(err) && mentions(err.Error(), "exceeded quota", "status unknown for quota")
}

// refusal classes what the API server answered. Only unavailable counts as an outage of the backend.
func refusal(doing string, err error) error {
	switch _, classed := errors.AsType[*api.Error](err); {
	case err == nil || classed || errors.Is(err, context.Canceled):
		return err
	case isOverQuota(err):
		return api.Errorf(api.CodeExhausted, "the team's ResourceQuota is full for now: %v", err)
	case apierrors.IsTooManyRequests(err):
		return api.Errorf(api.CodeRateLimited, "%s: the API server is throttling the driver: %v", doing, err)
	case apierrors.IsInvalid(err) && !mentions(err.Error(), "validatingadmissionpolicy"), apierrors.IsForbidden(err) && mentions(err.Error(), "usage per"):
		return api.Errorf(api.CodeInvalid, "%s: %v", doing, err)
	}
	return api.Errorf(api.CodeUnavailable, "%s: %v", doing, err)
}

// statusOf is zero if there is no pod, or no word of the container yet.
func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	if pod != nil {
		for _, status := range pod.Status.ContainerStatuses {
			if status.Name == container {
				return status
			}
		}
	}
	return corev1.ContainerStatus{}
}

func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// startFault says why a new pod will not run, or is nil while it may. ownImage says that the team
// chose the sandbox's image, and overdue that the pod has had its time to get a node and a runtime.
func startFault(pod *corev1.Pod, ownImage, overdue bool) error {
	switch scheduled := conditionOf(pod, corev1.PodScheduled); {
	case pod.DeletionTimestamp != nil:
		return api.Errorf(api.CodeUnavailable, "the pod %s was deleted before it ran", pod.Name)
	case pod.Status.Phase == corev1.PodFailed:
		return api.Errorf(api.CodeExhausted, "the node %s turned the pod away: %s: %s", pod.Spec.NodeName, pod.Status.Reason, pod.Status.Message)
	case overdue && pod.Spec.NodeName == "":
		return api.Errorf(api.CodeExhausted, "the pod is unschedulable: %s", cmp.Or(scheduled.Message, "the cluster's scheduler has not looked at it"))
	case overdue && conditionOf(pod, corev1.PodReadyToStartContainers).Status == corev1.ConditionFalse && !ownImage:
		return api.Errorf(api.CodeUnavailable, "the node %s has not started the pod; `kubectl events -n %s` says why", pod.Spec.NodeName, pod.Namespace)
	}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			if err := containerFault(status.Image, waiting, ownImage && status.Name == sandboxContainer); err != nil {
				return err
			}
		}
	}
	return nil
}

func containerFault(image string, waiting *corev1.ContainerStateWaiting, ownImage bool) error {
	cause, lasting := fmt.Sprintf("the cluster cannot pull %s: %s", image, waiting.Message), true
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError":
		lasting = mentions(waiting.Message, "not found", "manifest unknown", "unauthorized", "denied", "forbidden", "authorization failed", "no match for platform")
	case "InvalidImageName", "ErrImageNeverPull":
	case "CreateContainerConfigError", "CrashLoopBackOff":
		cause = fmt.Sprintf("a container of %s does not start: %s: %s", image, waiting.Reason, waiting.Message)
	default:
		return nil
	}
	switch {
	case !ownImage:
		return api.Errorf(api.CodeUnavailable, "%s; see to --kata-guest-image and --kata-image", cause)
	case lasting:
		return api.Invalidf("template", "%s", cause)
	}
	return api.FieldErrorf(api.CodeUnavailable, "template", "%s", cause)
}

// podStatus is the instance as the cluster tells of it.
func (in *instance) podStatus() driver.Status {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	status := driver.Status{
		Bound: in.state.Bound || in.state.isLost(),
		Files: fmt.Sprintf("%s of the pod %s/%s", api.Workspace, in.state.Namespace, in.name), Hits: map[api.Reason]int{api.ReasonDiskLimit: in.sidecar.DiskBreaches()},
	}
	pod, container := cmp.Or(in.last, &corev1.Pod{}), statusOf(in.last, sandboxContainer)
	status.Gone = in.deleted || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
	switch disruption := conditionOf(pod, corev1.DisruptionTarget); {
	case pod.Status.Reason == "Evicted" && mentions(pod.Status.Message, "exceeds the", "exceeded its"):
		status.Reason, status.Cause = api.ReasonDiskLimit, "the pod was evicted: "+pod.Status.Message
	case pod.Status.Reason == "Evicted" || disruption.Status == corev1.ConditionTrue:
		status.Reason, status.Cause = api.ReasonEvicted, "the pod was evicted: "+cmp.Or(pod.Status.Message, disruption.Message)
	case in.deleted || pod.DeletionTimestamp != nil:
		status.Reason, status.Cause = api.ReasonLost, "the pod was deleted"
	case status.Gone:
		status.Reason, status.Cause = api.ReasonLost, "the pod has ended: "+cmp.Or(pod.Status.Message, string(pod.Status.Phase))
	case in.state.IP == "" || container.RestartCount <= in.state.Restarts && container.State.Terminated == nil && (container.State.Waiting == nil || ended.Reason == ""):
		status.Alive = !in.state.Killed
	case ended.Reason == "OOMKilled":
		status.Reason, status.Cause = api.ReasonOutOfMemory, fmt.Sprintf("the sandbox ran out of its %s of memory; raise memory", in.state.Shape.Resources.Memory)
	default:
		status.Reason, status.Cause = api.ReasonLost, fmt.Sprintf("the sandbox's container ended with code %d", ended.ExitCode)
	}
	if status.Gone {
		status.Cause += ", and its files are gone"
	}
	return status
}
