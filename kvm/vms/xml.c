#include "kvm/vms/xml.h"

#include <libxml/parser.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(xmlBuffer, xmlBufferFree)

xmlDoc *kp_xml_parse(const char *text, size_t size_bytes)
{
    if (size_bytes > KP_MAX_XML_BYTES)
        return NULL;
    g_autoptr(xmlDoc) document =
        xmlReadMemory(text, (int)size_bytes, NULL, "UTF-8",
                      XML_PARSE_NONET | XML_PARSE_NOBLANKS | XML_PARSE_COMPACT | XML_PARSE_NOERROR |
                          XML_PARSE_NOWARNING);

    /* libvirt writes no DTD. Refusing one rules out entities. */
    return document && !document->intSubset ? g_steal_pointer(&document) : NULL;
}

bool kp_xml_is(const xmlNode *node, const char *name)
{
    return node && node->type == XML_ELEMENT_NODE && g_str_equal(node->name, name);
}

xmlNode *kp_xml_find(xmlNode *node, const char *name)
{
    while (node && !kp_xml_is(node, name))
        node = node->next;
    return node;
}

xmlNode *kp_xml_child(const xmlNode *parent, const char *name)
{
    return kp_xml_find(parent ? parent->children : NULL, name);
}

static char *text_in(const xmlNode *first)
{
    return first && first->content ? (char *)first->content : "";
}

char *kp_xml_child_text(const xmlNode *parent, const char *name)
{
    const xmlNode *node = kp_xml_child(parent, name);

    return text_in(node ? node->children : NULL);
}

char *kp_xml_attribute(const xmlNode *node, const char *name)
{
    const xmlAttr *found = node ? xmlHasProp(node, BAD_CAST name) : NULL;

    return text_in(found ? found->children : NULL);
}

char *kp_xml_dump(xmlNode *node)
{
    g_autoptr(xmlBuffer) buffer = xmlBufferCreate();

    xmlNodeDump(buffer, node->doc, node, 0, 0);
    return g_strdup((const char *)xmlBufferContent(buffer));
}
