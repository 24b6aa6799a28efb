package ledger

import "godel.dev/godel/pkg/api"

// chargeVolume charges a team for a volume at its full size, from its first use on. Until then it lies nowhere.
func (l *Ledger) chargeVolume(volume api.Volume, at int64) {
	if l.endVolume(volume, at); volume.Backend != "" {
		account := l.account(api.Scope{Team: volume.Team}, volume.Backend, nil)
		l.Storage[volume.ID] = span{account, api.ItemStorage, kib(int64(volume.Size)), at, forever}
	}
}

func (l *Ledger) endVolume(volume api.Volume, at int64) { l.endStorage(volume.ID, at) }
