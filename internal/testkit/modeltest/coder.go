package modeltest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// ToolCall is one step of a Coder's script. Input is an object for Messages, and the text of a free-form tool for Responses.
type ToolCall struct {
	Tool  string
	Input any
}

// Finished is what a Coder says after the last step of a script.
const Finished = "SCRIPT-FINISHED"

// Conversation is what an agent had sent by the end of a script.
type Conversation struct {
	// Prompts are those of the scripts in it, oldest first.
	Prompts []string
	// Results are those of the last script's tool calls, as JSON.
	Results []string
}

// Coder is a scripted model for real coding agents. It streams Anthropic's Messages and OpenAI's Responses, for Key alone.
type Coder struct {
	// Scripts has the tool calls that each prompt is answered with, one at a time.
	Scripts map[string][]ToolCall

	mutex    sync.Mutex
	finished []Conversation
	replies  int
}

// Conversations lists those that have reached the end of a script.
func (c *Coder) Conversations() []Conversation {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Clone(c.finished)
}

// item is a message of either protocol, a block in one, or a tool's result.
type item struct {
	Type, Role, Text string
	Content, Output  json.RawMessage
}

func (c *Coder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Model           string
		Messages, Input []item
		Tools           []json.RawMessage
		Text            struct{ Format json.RawMessage }
	}
	isAnthropic := r.URL.Path == "/v1/messages"
	switch {
	case !hasKey(r) && r.Header.Get("X-Api-Key") != Key:
		http.Error(w, "incorrect key", http.StatusUnauthorized)
		return
	case !isAnthropic && r.URL.Path != "/v1/responses":
		http.NotFound(w, r)
		return
	case json.NewDecoder(r.Body).Decode(&body) != nil:
		http.Error(w, "the body is not JSON", http.StatusBadRequest)
		return
	}
	// Agents also ask for a conversation's title, with no tools or for an answer in JSON.
	var conversation Conversation
	if (len(body.Tools) > 0 || !isAnthropic) && body.Text.Format == nil {
		c.read(slices.Concat(body.Messages, body.Input), false, &conversation)
	}
	call, id := c.next(conversation)
	events := responsesEvents(call, id)
	if isAnthropic {
		events = messagesEvents(call, id, body.Model)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], asJSON(event))
	}
}

func (c *Coder) read(items []item, isUsers bool, into *Conversation) {
	for _, part := range items {
		var blocks []item
		switch isUsers := isUsers || part.Role == "user"; {
		case part.Type == "tool_result" || part.Output != nil:
			into.Results = append(into.Results, string(part.Content)+string(part.Output))
		case !isUsers:
		case json.Unmarshal(part.Content, &blocks) == nil:
			c.read(blocks, true, into)
		default:
			_ = json.Unmarshal(part.Content, &part.Text)
			if prompt := strings.TrimSpace(part.Text); c.Scripts[prompt] != nil {
				into.Prompts, into.Results = append(into.Prompts, prompt), nil
			}
		}
	}
}

// next returns nil at the end of a script, and for a conversation that has none.
func (c *Coder) next(conversation Conversation) (call *ToolCall, id string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.replies++
	if len(conversation.Prompts) > 0 {
		if script := c.Scripts[conversation.Prompts[len(conversation.Prompts)-1]]; len(conversation.Results) < len(script) {
			call = &script[len(conversation.Results)]
		} else {
			c.finished = append(c.finished, conversation)
		}
	}
	return call, fmt.Sprint(c.replies)
}

func asJSON(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func messagesEvents(call *ToolCall, id, model string) []object {
	block, delta, reason := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": Finished}, "end_turn"
	if call != nil {
		block = object{"type": "tool_use", "id": "toolu_" + id, "name": call.Tool, "input": object{}}
		delta, reason = object{"type": "input_json_delta", "partial_json": asJSON(call.Input)}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	return []object{
		{"type": "message_start", "message": object{"id": "msg_" + id, "type": "message", "role": "assistant", "model": model, "content": []object{}, "usage": usage}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": reason}, "usage": usage},
		{"type": "message_stop"},
	}
}

func responsesEvents(call *ToolCall, id string) []object {
	output := object{"type": "message", "role": "assistant", "id": "msg_" + id, "content": []object{{"type": "output_text", "text": Finished}}}
	if call != nil {
		output = object{"type": "custom_tool_call", "call_id": "call_" + id, "name": call.Tool, "input": call.Input}
	}
	response := object{"id": "resp_" + id}
	return []object{
		{"type": "response.created", "response": response},
		{"type": "response.output_item.done", "item": output},
		{"type": "response.completed", "response": response},
	}
}
