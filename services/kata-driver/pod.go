package kata

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	installationLabel = "godel.dev/installation"
	nodeLabel         = "godel.dev/node"
	roleLabel         = "godel.dev/role"
	teamLabel         = "godel.dev/team"
	volumeLabel       = "godel.dev/volume"

	// Operators and running pods know the sidecar as annex.
	sandboxContainer, sidecarContainer = "sandbox", "annex"
	// The ports lie beside the proxy's, above those that Linux hands out by itself.
	sandboxPort, sidecarPort = 61081, 61082

	// imageGuest is where the guest image has the guest. The sidecar copies it to guestDir.
	imageGuest = "/usr/local/bin/godel-guest"
	guestDir   = "/.godel"
	// sidecarRoot is where the sidecar sees the sandbox's own folders, but for the workspace.
	sidecarRoot = "/sandbox"

	serviceAccount = "sandbox"
	// defaultUser also takes the place of an image's root, which Pod Security forbids.
	defaultUser = 1000
	// savingTime is how long a pod that others delete or evict stays, for its work to be saved.
	savingTime = 120
	// diskHeadroom is for the checkout and an image's folders. The kubelet's limit lies that far above
	// twice the sandbox's own, because its eviction loses the work.
	diskHeadroom = 16 * api.GiB
)

var (
	sidecarLimits = api.Resources{CPU: api.Core, Memory: 512 * api.MiB, Disk: diskHeadroom}
	sidecarPlaces = map[string]string{"/": sidecarRoot, driver.HomePath: sidecarRoot + driver.HomePath, driver.TempPath: sidecarRoot + driver.TempPath}
)

// labelValue is the name itself, unless that ends in a dash.
func labelValue(name string) string {
	if strings.HasSuffix(name, "-") {
		return name[:min(len(name), 40)] + "." + digestOf(name)
	}
	return name
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:16] }

func cpuOf(cpu api.CPU) resource.Quantity {
	return *resource.NewMilliQuantity(int64(cpu), resource.DecimalSI)
}

func bytesOf(size api.Size) resource.Quantity {
	return *resource.NewQuantity(int64(size), resource.BinarySI)
}

func resourcesOf(limits api.Resources, cpuPercent, memoryPercent int) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Limits: corev1.ResourceList{
			corev1.ResourceCPU: cpuOf(limits.CPU), corev1.ResourceMemory: bytesOf(limits.Memory), corev1.ResourceEphemeralStorage: bytesOf(limits.Disk),
		},
		Requests: corev1.ResourceList{
			corev1.ResourceCPU: cpuOf(limits.CPU * api.CPU(cpuPercent) / 100), corev1.ResourceMemory: bytesOf(limits.Memory / 100 * api.Size(memoryPercent)),
			corev1.ResourceEphemeralStorage: bytesOf(0),
		},
	}
}

func restricted(name, image string, command []string, resources corev1.ResourceRequirements) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command, WorkingDir: "/", Resources: resources,
		SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
	}
}

// barePod meets Pod Security's restricted level, and knows nothing of the cluster that it is in.
func (d *kata) barePod(namespace, name, role string, user, group int) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name,
			Labels: map[string]string{installationLabel: d.Namespace, nodeLabel: labelValue(d.settings.Node), roleLabel: role},
		},
		Spec: corev1.PodSpec{
			RuntimeClassName: &d.RuntimeClass, Hostname: "sandbox", TerminationGracePeriodSeconds: new(int64(savingTime)),
			ServiceAccountName: serviceAccount, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			DNSPolicy: corev1.DNSNone, DNSConfig: &corev1.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(user)), RunAsGroup: new(int64(group)),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
}

func guestCommand(program string, key []byte, port int, dir string) []string {
	return append([]string{program}, remote.Arguments(key, fmt.Sprint(":", port), dir)...)
}

// sandboxPod has an empty folder for each of own, the top folders of the root that the sandbox may write to.
func (d *kata) sandboxPod(name string, key []byte, shape driver.Shape, own []string) *corev1.Pod {
	image, user, group := d.Image, defaultUser, defaultUser
	if shape.Image {
		if image = shape.Fixtures.Image; shape.User != 0 {
			user, group = shape.User, shape.Group
		}
	}
	limits, program := shape.Resources, guestDir+"/godel-guest"
	limits.Disk = 2*limits.Disk + diskHeadroom
	pod := d.barePod(d.teamNamespace(shape.Fixtures.Team), name, "sandbox", user, group)
	sandbox := restricted(sandboxContainer, image, guestCommand(program, key, sandboxPort, guestDir), resourcesOf(limits, d.CPURequest, d.MemoryRequest))
	sidecar := restricted(sidecarContainer, d.GuestImage, append(guestCommand(imageGuest, key, sidecarPort, guestDir), "annex"), resourcesOf(sidecarLimits, 0, 5))
	sidecar.SecurityContext.ReadOnlyRootFilesystem = new(true)

	share := func(inSandbox, inSidecar string, readOnly bool) {
		volume := fmt.Sprint("files-", len(pod.Spec.Volumes))
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
		sidecar.VolumeMounts = append(sidecar.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: inSidecar})
		if inSandbox != "" {
			sandbox.VolumeMounts = append(sandbox.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: inSandbox, ReadOnly: readOnly})
		}
	}
	share(guestDir, guestDir, true)
	share(driver.StoreMount, driver.StoreMount, true)
	share(api.Workspace, api.Workspace, false)
	share("", driver.TempPath, false)
	own = slices.Compact(slices.Sorted(slices.Values(append([]string{"home", "tmp"}, own...))))
	for _, top := range own {
		share("/"+top, sidecarRoot+"/"+top, false)
	}

	// The kubelet starts the next container only when this hook is over, and so without the second
	// round of its own that an init container would cost. A mount point that the runtime made would be root's.
	install := []string{imageGuest, "install", program, sidecarRoot + driver.HomePath}
	for _, volume := range shape.Fixtures.Volumes {
		claim := corev1.Volume{Name: claimName(volume.ID), VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName(volume.ID)},
		}}
		if !slices.ContainsFunc(pod.Spec.Volumes, func(other corev1.Volume) bool { return other.Name == claim.Name }) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, claim)
		}
		sandbox.VolumeMounts = append(sandbox.VolumeMounts, corev1.VolumeMount{Name: claim.Name, MountPath: volume.Path, ReadOnly: volume.ReadOnly})
		if top := topFolder(volume.Path); "/"+top == api.Workspace {
			install = append(install, volume.Path)
		} else if slices.Contains(own, top) {
			install = append(install, path.Join(sidecarRoot, volume.Path))
		}
		pod.Spec.SecurityContext.FSGroup, pod.Spec.SecurityContext.FSGroupChangePolicy = new(int64(defaultUser)), new(corev1.FSGroupChangeOnRootMismatch)
	}
	sidecar.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: install}}}
	pod.Spec.Containers = []corev1.Container{sidecar, sandbox}
	pod.Annotations = map[string]string{"kubectl.kubernetes.io/default-container": sandboxContainer}
	return pod
}

func topFolder(absolute string) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(absolute, "/"), "/")
	return top
}
