/* Lets jobs start only while none of a higher priority is waiting or under way. The caller
 * keeps threads apart. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct floe_priority_queue floe_priority_queue;

/* `start` may be called by any of the functions below, and must not call them. */
floe_priority_queue *floe_priority_queue_new(void (*start)(void *job));
void floe_priority_queue_free(floe_priority_queue *queue);

void floe_priority_queue_enter(floe_priority_queue *queue, int64_t priority, void *job);
/* A job that was entered with this priority has ended. */
void floe_priority_queue_leave(floe_priority_queue *queue, int64_t priority);

/* Nothing starts until each hold is released, as more jobs are about to be entered. */
void floe_priority_queue_hold(floe_priority_queue *queue);
void floe_priority_queue_release(floe_priority_queue *queue);
